longarm_test(parts)
add_test(NAME parts COMMAND parts_test --gtest_brief=1)
set_tests_properties(parts PROPERTIES LABELS sanitize TIMEOUT 120 ENVIRONMENT "RC_PARAMS=seed=1 max_success=300")
