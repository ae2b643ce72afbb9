// When a loop goes on spinning, and when it gives that up.

#include <gtest/gtest.h>

#include "loop/spinner.hpp"

namespace longarm::loop {
namespace {

/// Lets nothing come until the loop sleeps. Returns whether it made a full spin first.
bool spins_before_it_sleeps(Spinner& spinner) {
  int turns = 0;
  while (spinner.miss() || !spinner.exhausted()) ++turns;
  return turns > 100;
}

/// Of 200 bursts of work that never has to be waited for.
int spins_after_bursts_of(int hits) {
  Spinner spinner;
  int spins = 0;
  for (int burst = 0; burst < 200; ++burst) {
    for (int hit = 0; hit < hits; ++hit) spinner.hit();
    spins += spins_before_it_sleeps(spinner) ? 1 : 0;
  }
  return spins;
}

TEST(Spinning, GoesOnThroughRarePausesOfAPeerThatAnswersAtOnce) { EXPECT_EQ(spins_after_bursts_of(1000), 200); }

TEST(Spinning, StopsWhenItFindsNothing) {
  EXPECT_LE(spins_after_bursts_of(2), 10);
  EXPECT_LE(spins_after_bursts_of(20), 10);
}

}  // namespace
}  // namespace longarm::loop
