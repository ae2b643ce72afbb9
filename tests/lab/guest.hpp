#pragma once
// The lab's guest, as a test sees it.

#include "support/checks.hpp"
#include "support/program.hpp"
#include "support/shell.hpp"

namespace longarm::test {

/// A kind of software device, and the one of it that the guest starts with.
struct LabDevice {
  std::string driver;
  std::string name;
  std::string address;

  friend std::ostream& operator<<(std::ostream& out, const LabDevice& device) { return out << device.name; }
};

inline const LabDevice soft_roce{"rxe", "rxe0", "192.0.2.1"};
inline const LabDevice soft_iwarp{"siw", "siw0", "198.51.100.1"};

/// These tests change links and devices, so they fail before they start anywhere but in the guest.
class InTheLab : public testing::Test {
 protected:
  InTheLab();
};

class OnEachDevice : public InTheLab, public testing::WithParamInterface<LabDevice> {};

#define LONGARM_ON_EACH_DEVICE(suite)                                       \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(soft_roce, soft_iwarp), \
                           [](const auto& instance) { return instance.param.driver; })

/// How many objects of a kind (`pd`, `mr`, `cq`, `qp` or `cm_id`) the kernel holds for programs.
unsigned kernel_objects(const LabDevice& device, const std::string& kind);

/// The `longarm` command, in the background.
Program start_longarm(const std::string& arguments);

/// Two more devices, at the ends of a pair of virtual interfaces. Unlike the guest's own devices, which talk only
/// to themselves, these send packets that can be dropped.
class Cable {
 public:
  struct Plug {
    std::string name;  ///< Of both the interface and the device.
    std::string address;
    int routing_table = 0;
  };

  /// A test may have two, of which one is the `second`.
  explicit Cable(std::string driver, bool second = false);
  Cable(const Cable&) = delete;
  Cable& operator=(const Cable&) = delete;
  ~Cable();

  void bring_up(const Plug& plug) const;
  void add_device(const Plug& plug) const;
  /// Drops every packet without a word, or stops doing so.
  void cut(bool broken) const;

  Plug near;  ///< Connections to the far end start here.
  Plug far;

 private:
  [[nodiscard]] const Plug& opposite(const Plug& plug) const { return &plug == &near ? far : near; }

  std::string driver_;
};

}  // namespace longarm::test
