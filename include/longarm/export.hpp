#pragma once

/// Marks what the shared library exports.
#define LONGARM_API __attribute__((visibility("default")))
