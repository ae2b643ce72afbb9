// Serves memory of a GPU, and reads it into other memory of one. It needs NVIDIA's driver, but no CUDA toolkit.

#include <iostream>
#include <longarm/longarm.hpp>

int main() try {
  const std::string text = "on a GPU";
  const longarm::Region served = longarm::Region::create_on_gpu(0, text.size());
  longarm::copy_bytes(served.bytes(), text);
  longarm::Server server({.listen = {"127.0.0.1:0"}});
  server.publish("cache", served);
  server.start();

  // In place of what cudaMalloc and cudaStreamCreate give.
  const longarm::Region allocated = longarm::Region::create_on_gpu(0, text.size());
  void* const pointer = longarm::gpu_address(allocated.bytes());
  void* const stream = nullptr;

  const longarm::RemoteRegion cache = longarm::open(server.addresses().front() + "/cache");
  const longarm::Bytes mine = longarm::on_gpu(pointer, cache.size(), stream);
  cache.read(0, mine);  // After the work on the stream. The bytes have landed when it returns.

  std::string seen(mine.size(), '\0');
  longarm::copy_bytes(seen, mine);
  std::cout << seen << '\n';
  return seen == text ? 0 : 1;
} catch (const longarm::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
