# On tcp here. The lab runs the same program on its two devices, by LONGARM_TEST_ADDRESS.
longarm_test(fabric)
add_test(NAME fabric COMMAND fabric_test --gtest_filter=-Liveness.*)
add_test(NAME fabric_liveness COMMAND fabric_test --gtest_filter=Liveness.*)
set_tests_properties(fabric PROPERTIES LABELS sanitize)
set_tests_properties(fabric fabric_liveness PROPERTIES TIMEOUT 120)
