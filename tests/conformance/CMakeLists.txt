longarm_test(conformance)
target_link_libraries(conformance_test PRIVATE test_support)

# With LONGARM_TEST_ADDRESS set to the address of an RDMA device, the program tests that device instead of these.
foreach(medium tcp local rich_card poor_card)
  add_test(NAME conformance.${medium} COMMAND conformance_test --gtest_brief=1 --gtest_filter=*/${medium})
  set_tests_properties(conformance.${medium} PROPERTIES
    LABELS sanitize TIMEOUT 240 ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)
endforeach()
