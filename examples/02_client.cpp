#include <iostream>
#include <longarm/longarm.hpp>

int main() {
  auto weights = longarm::open("127.0.0.1/weights");  // Waits for the server to start.
  std::string bytes(weights.size(), '\0');
  weights.read(0, bytes);
  std::cout << bytes;
}
