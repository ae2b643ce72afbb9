// A bare OpenSSL loop on loopback, with Longarm's cipher: one process writes blocks, and another reads them.
// Usage: tls_floor SIZE BUFFERS SECONDS [kernel]. With `kernel`, OpenSSL hands what it can to the kernel's TLS.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

void require(bool succeeded, const char* what) {
  if (succeeded) return;
  std::fprintf(stderr, "tls_floor: cannot %s\n", what);
  _exit(1);
}

unsigned server_key(SSL* /*ssl*/, const char* /*identity*/, unsigned char* key, unsigned /*room*/) {
  std::memset(key, 7, 32);
  return 32;
}

unsigned client_key(SSL* ssl, const char* /*hint*/, char* identity, unsigned /*room*/, unsigned char* key,
                    unsigned room) {
  std::memcpy(identity, "floor", 6);
  return server_key(ssl, identity, key, room);
}

SSL* encrypt(int socket, bool in_kernel) {
  const int on = 1;
  SSL_CTX* const context = SSL_CTX_new(TLS_method());
  require(context != nullptr && SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1 &&
              SSL_CTX_set_num_tickets(context, 0) == 1 &&
              setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0,
          "set up TLS");
  SSL_CTX_set_psk_client_callback(context, client_key);
  SSL_CTX_set_psk_server_callback(context, server_key);
  if (in_kernel) SSL_CTX_set_options(context, SSL_OP_ENABLE_KTLS);
  SSL* const ssl = SSL_new(context);
  require(ssl != nullptr && SSL_set_fd(ssl, socket) == 1, "set up TLS");
  return ssl;
}

}  // namespace

int main(int argc, char** argv) {
  require(argc >= 4, "run without SIZE BUFFERS SECONDS");
  const int size = std::stoi(argv[1]);
  std::vector<std::string> buffers(std::stoi(argv[2]), std::string(size, 'x'));
  const bool in_kernel = argc > 4;
  sockaddr_in address{.sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  auto* const any = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  require(listener >= 0 && bind(listener, any, length) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, any, &length) == 0,
          "listen");

  const pid_t writer = fork();
  require(writer >= 0, "fork");
  if (writer == 0) {
    SSL* const ssl = encrypt(accept(listener, nullptr, nullptr), in_kernel);
    require(SSL_accept(ssl) == 1, "shake hands");
    require(!in_kernel || BIO_get_ktls_send(SSL_get_wbio(ssl)), "use the kernel's TLS");
    for (std::size_t block = 0; SSL_write(ssl, buffers[block % buffers.size()].data(), size) == size;) ++block;
    _exit(0);
  }

  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  require(connection >= 0 && connect(connection, any, length) == 0, "connect");
  SSL* const ssl = encrypt(connection, in_kernel);
  require(SSL_connect(ssl) == 1 && SSL_version(ssl) == TLS1_3_VERSION, "shake hands");
  std::size_t blocks = 0;
  std::chrono::duration<double> elapsed{};
  for (const Clock::time_point start = Clock::now(); elapsed.count() < std::stod(argv[3]);
       elapsed = Clock::now() - start) {
    std::string& buffer = buffers[blocks++ % buffers.size()];
    for (int at = 0; at < size;) {
      const int count = SSL_read(ssl, &buffer[at], size - at);
      require(count > 0, "read");
      at += count;
    }
  }
  std::printf("{\"ops_per_second\": %.1f}\n", static_cast<double>(blocks) / elapsed.count());
  require(kill(writer, SIGKILL) == 0 && waitpid(writer, nullptr, 0) == writer, "end the writer");
}
