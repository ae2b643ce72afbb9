#pragma once
// The parts of `longarm doctor`. Each adds findings, and none throws for what it finds.

#include "cli/options/arguments.hpp"
#include "cli/output/reports.hpp"

namespace longarm::cli {

/// The host's limits, its devices and their ports. Fills `report.devices`.
void examine_host(DoctorReport& report);

/// A read, a write and a call to a server in this process, by each transport and through each active port.
void examine_loopback(DoctorReport& report, const Arguments& arguments);

/// The driver and the GPUs, and for each of those, its way through every active port and through tcp.
void examine_gpus(DoctorReport& report, const Arguments& arguments);

/// Each transport in turn, to the server at `arguments.target`. It changes nothing there.
void examine_peer(DoctorReport& report, const Arguments& arguments);

}  // namespace longarm::cli
