longarm_test(encryption)
target_link_libraries(encryption_test PRIVATE test_support)

add_test(NAME encryption COMMAND encryption_test --gtest_filter=-EncryptedCrowds.*)
add_test(NAME encryption_crowds COMMAND encryption_test --gtest_filter=EncryptedCrowds.*)
set_tests_properties(encryption PROPERTIES LABELS sanitize ENVIRONMENT "RC_PARAMS=seed=1 max_success=40")
set_tests_properties(encryption encryption_crowds PROPERTIES TIMEOUT 300)
