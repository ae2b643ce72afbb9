longarm_test(conformance)
target_link_libraries(conformance_test PRIVATE test_support)

# With LONGARM_TEST_ADDRESS set to the address of an RDMA device, the program tests that device instead of these.
foreach(medium tcp local rich_card poor_card)
  foreach(name conformance.${medium} conformance.shared.${medium})
    add_test(NAME ${name} COMMAND conformance_test --gtest_brief=1 --gtest_filter=*/${medium})
    set_tests_properties(${name} PROPERTIES
      LABELS sanitize TIMEOUT 400 ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)
  endforeach()
  set_tests_properties(conformance.shared.${medium} PROPERTIES ENVIRONMENT LONGARM_TEST_THREADS=8)
  if(NOT medium STREQUAL tcp)
    set_property(TEST conformance.${medium} APPEND PROPERTY LABELS asan_only)
    set_property(TEST conformance.shared.${medium} APPEND PROPERTY LABELS tsan_only)
  endif()
endforeach()
add_test(NAME conformance.streams COMMAND conformance_test --gtest_brief=1 --gtest_filter=*/tcp)
set_tests_properties(conformance.streams PROPERTIES
  TIMEOUT 400 ENVIRONMENT LONGARM_TEST_STREAMS=3 ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)

# Without the three tests that need a server with no token, or a client that may ask for rdma.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/token "the conformance suite's\n")
add_test(NAME conformance.encrypted COMMAND conformance_test --gtest_brief=1
  --gtest_filter=*/tcp:-*.BothEndsTellTheTransport*:*.ANamedTransportNeverFallsBack/*:*.ListeningBeyondLoopback*)
set_tests_properties(conformance.encrypted PROPERTIES LABELS "sanitize;asan_only" TIMEOUT 400
  ENVIRONMENT "LONGARM_ENCRYPT=always;LONGARM_TOKEN_FILE=${CMAKE_CURRENT_BINARY_DIR}/token"
  ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)

add_executable(waiting_bench ${PROJECT_SOURCE_DIR}/bench/waiting.cpp)
target_link_libraries(waiting_bench PRIVATE longarm::longarm fmt::fmt)
add_executable(names_bench ${PROJECT_SOURCE_DIR}/bench/names.cpp)
target_link_libraries(names_bench PRIVATE longarm::longarm)
