#include "support/process.hpp"

// Copies of an exception share its text. The count of them is in libstdc++, where ThreadSanitizer can't see it.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() { return "race:std::runtime_error::~runtime_error"; }

int main(int argc, char** argv) { return longarm::test::run_tests_or_child(argc, argv); }
