longarm_test(tcp)
add_test(NAME tcp COMMAND tcp_test --gtest_filter=-*Slow*)
set_tests_properties(tcp PROPERTIES LABELS sanitize TIMEOUT 120)
