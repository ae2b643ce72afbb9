// The store of key_value.hpp, as a command. Clients find it by its service name.
//
//   04_key_value serve LISTEN
//   04_key_value put KEY VALUE
//   04_key_value get KEY

#include <unistd.h>

#include <iostream>

#include "key_value.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 2 && args[0] == "serve") {
    const key_value::Store store({.listen = {args[1]}, .name = "key-value"}, 1024);
    pause();
  } else if (args.size() == 3 && args[0] == "put") {
    key_value::Session("@key-value").put(args[1], args[2]);
  } else if (args.size() == 2 && args[0] == "get") {
    const auto value = key_value::Session("@key-value").get(args[1]);
    if (!value) throw std::runtime_error("no such key");
    std::cout << *value << '\n';
  } else {
    std::cerr << "usage: 04_key_value serve LISTEN | put KEY VALUE | get KEY\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
