find_program(PYTHON3 python3 REQUIRED)
add_test(NAME Layers.IncludesPointOneWayAndUnitTestsMirrorTheCode
         COMMAND ${PYTHON3} -B ${CMAKE_CURRENT_SOURCE_DIR}/layers.py)
add_test(NAME Layers.EachKindOfMistakeIsFound
         COMMAND ${PYTHON3} -B ${CMAKE_CURRENT_SOURCE_DIR}/layers_test.py)
