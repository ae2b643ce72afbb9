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

add_test(NAME tcp_tshark COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/decoded-by-tshark $<TARGET_FILE:longarm_command>)
add_test(NAME lab_four_cores COMMAND ${PROJECT_SOURCE_DIR}/tests/lab/run ${PROJECT_BINARY_DIR} tcp-siw-in-a-row)
set_tests_properties(tcp_tshark lab_four_cores PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
set_tests_properties(lab_four_cores PROPERTIES LABELS lab PROCESSORS 2 ENVIRONMENT "VM_CPUS=4;VM_MEM=2G;CHECK_SECONDS=240")
