#include "support/process.hpp"

int main(int argc, char** argv) { return longarm::test::run_tests_or_child(argc, argv); }
