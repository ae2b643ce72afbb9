longarm_test(faults)
target_link_libraries(faults_test PRIVATE test_support)

# Most of these spend their time waiting, so each is a test of its own, and they overlap.
function(fault_test name filter)
  cmake_parse_arguments(PARSE_ARGV 2 test "" "LABELS" "UNDER")
  add_test(NAME faults.${name} COMMAND ${test_UNDER} $<TARGET_FILE:faults_test> --gtest_filter=${filter})
  set_tests_properties(faults.${name} PROPERTIES
    LABELS "${test_LABELS}" TIMEOUT 240 ENVIRONMENT_MODIFICATION LONGARM_TEST_ADDRESS=unset:)
endfunction()

fault_test(cards Cards.*:DeviceRemoval.*:Strictness.* LABELS sanitize)
fault_test(failing_calls FailingCalls.* LABELS sanitize)
fault_test(rogue_clients RogueClient.* LABELS sanitize)
fault_test(rogue_servers RogueServer.* LABELS sanitize)
fault_test(storms Storms.* LABELS sanitize)
fault_test(stalls StalledThread.* LABELS sanitize)
fault_test(killed_server Processes.*ServerIsKilled*)
fault_test(frozen_server Processes.*ServerIsFrozen*)
fault_test(processes Processes.*-*ServerIsKilled*:*ServerIsFrozen*)
fault_test(idleness Idleness.*)
fault_test(strangers Strangers.*)
fault_test(cut_link CutLink.* UNDER unshare --map-root-user)
