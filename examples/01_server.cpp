#include <unistd.h>

#include <longarm/longarm.hpp>
int main() {
  longarm::Server server;  // Listens on 127.0.0.1:7471.
  server.publish("weights", longarm::Region::load("model.bin"));
  server.start();
  pause();  // The server runs on threads of its own.
}
