longarm_test(registry)
target_link_libraries(registry_test PRIVATE test_support)
target_compile_definitions(registry_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

add_test(NAME registry COMMAND registry_test --gtest_filter=-Etcd*)
add_test(NAME registry_etcd COMMAND registry_test --gtest_filter=Etcd.*)
add_test(NAME registry_etcd_faults COMMAND registry_test --gtest_filter=EtcdFaults.*)
set_tests_properties(registry registry_etcd PROPERTIES LABELS sanitize)
set_tests_properties(registry registry_etcd registry_etcd_faults PROPERTIES TIMEOUT 120)
