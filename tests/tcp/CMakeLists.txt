longarm_test(tcp)
add_test(NAME tcp COMMAND tcp_test --gtest_filter=-Waiting*)
add_test(NAME tcp_waiting COMMAND tcp_test --gtest_filter=Waiting.*)
add_test(NAME tcp_cut_link COMMAND tcp_test --gtest_filter=WaitingAlone.*)
set_tests_properties(tcp tcp_waiting tcp_cut_link PROPERTIES TIMEOUT 120)
set_tests_properties(tcp PROPERTIES LABELS sanitize)

# For the checks against other implementations.
foreach(program rping_peer connect_in_a_row)
  add_executable(${program} programs/${program}.cpp)
  target_link_libraries(${program} PRIVATE longarm_internal)
  target_compile_options(${program} PRIVATE ${LONGARM_TEST_FLAGS})
endforeach()
