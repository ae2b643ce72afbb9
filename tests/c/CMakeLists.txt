# Both are strict C11, and link the shared library as a user's program would.
add_executable(c_test c_test.c)
add_executable(c_tour ${PROJECT_SOURCE_DIR}/examples/c_tour.c)
foreach(program c_test c_tour)
  set_target_properties(${program} PROPERTIES C_STANDARD 11 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
  target_link_libraries(${program} PRIVATE longarm::longarm)
endforeach()

foreach(transport local tcp)
  add_test(NAME c.${transport} COMMAND c_test ${transport})
  set_tests_properties(c.${transport} PROPERTIES LABELS sanitize TIMEOUT 120)
endforeach()
longarm_sanitized(c_test)

add_test(NAME c.tour COMMAND c_tour)
set_tests_properties(c.tour PROPERTIES PASS_REGULAR_EXPRESSION "^HELLO, by local\n$")
