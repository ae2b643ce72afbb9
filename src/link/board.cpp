#include "link/board.hpp"

#include "base/log.hpp"

namespace longarm::link {

Board::Board(EventLoop& loop, std::shared_ptr<fabric::Fabric> fabric, const OnDevice& on_device)
    : fabric_(std::move(fabric)),
      switchboard_(fabric_->create_switchboard([on_device](const std::shared_ptr<fabric::Device>& device,
                                                           fabric::DeviceEvent event) { on_device(*device, event); })),
      watch_(loop, switchboard_->fd(), [this] { service(); }) {}

void Board::service() {
  try {
    switchboard_->service();
  } catch (const Error& error) {  // Attempts that it concerns end by their own deadlines.
    log(LogLevel::error, "{}", error.what());
  }
}

}  // namespace longarm::link
