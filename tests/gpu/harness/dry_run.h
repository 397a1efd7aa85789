#pragma once

namespace harness {

/// While one exists, launches are held to the card's limits but not run, and new memory takes no room. That makes the
/// largest shapes quick. The first launch does run, since it is the probe that opens a device.
class DryRun {
 public:
  DryRun();
  ~DryRun();
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

  static int launches();
};

}  // namespace harness
