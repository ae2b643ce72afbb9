longarm_test(links)
target_link_libraries(links_test PRIVATE test_support)

add_test(NAME links COMMAND unshare --map-root-user $<TARGET_FILE:links_test>)
set_tests_properties(links PROPERTIES LABELS sanitize TIMEOUT 300)
