// `longarm tensors`: what a checkpoint, or a trainer's newest version, holds.

#include <longarm/weights.hpp>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {
namespace {

std::string tensors_as_json(const Weights& weights) {
  nlohmann::json tensors = nlohmann::json::array();
  for (const TensorInfo& tensor : weights.tensors()) {
    tensors.push_back({{"name", tensor.name}, {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"size", tensor.size}});
  }
  const WeightsVersion version = weights.version();
  const bool published = version.number() != 0;
  const nlohmann::json report{{"version", published ? nlohmann::json(version.number()) : nlohmann::json()},
                              {"run", published ? nlohmann::json(version.run()) : nlohmann::json()},
                              {"metadata", weights.metadata()},
                              {"tensors", std::move(tensors)}};
  // In ASCII, so that no name can reach a terminal as a control sequence.
  return report.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + "\n";
}

std::string tensors_as_text(const Weights& weights) {
  Table rows{{"NAME", "DTYPE", "SHAPE", "SIZE"}};
  std::uint64_t total = 0;
  for (const TensorInfo& tensor : weights.tensors()) {
    std::string shape;
    for (const std::uint64_t length : tensor.shape) shape += fmt::format("{}{}", shape.empty() ? "" : " x ", length);
    rows.push_back({tensor.name, tensor.dtype, shape.empty() ? "scalar" : shape, format_size(tensor.size)});
    total += tensor.size;
  }
  std::string summary = fmt::format("{}, {}", counted(weights.tensors().size(), "tensor"), format_size(total));
  if (const WeightsVersion version = weights.version(); version.number() != 0) {
    summary += fmt::format(", version {} of run {}", version.number(), printable(version.run()));
  }
  return format_table(rows) + summary + "\n";
}

}  // namespace

void run_tensors(const Arguments& arguments) {
  const Weights weights(Client(arguments.client_options()), arguments.target, {.wait = arguments.wait});
  print(arguments.json ? tensors_as_json(weights) : tensors_as_text(weights));
}

}  // namespace longarm::cli
