# The folders of src/ as a few static libraries, each compiled as a few unity files: parsing LibTorch's headers
# costs far more than compiling what we write.

function(keel_compile_options target)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                       PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${KEEL_WERROR}>:-Werror>)
  # GCC 12 reports overlapping copies inside std::string's operator+ that cannot happen (GCC bug 105329).
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>"
                                           $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)
  target_compile_options(${target} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${KEEL_WERROR}>>:-Werror=all-warnings>)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
endfunction()

# keel_layer(NAME [WITH more folders...] [PUBLIC libraries...] [PRIVATE libraries...] [EXCEPT files of src/...])
function(keel_layer name)
  cmake_parse_arguments(arg "" "" "WITH;PUBLIC;PRIVATE;EXCEPT" ${ARGN})
  foreach(folder ${arg_WITH} ${name})
    file(GLOB_RECURSE found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
    list(APPEND sources ${found})
  endforeach()
  list(TRANSFORM arg_EXCEPT PREPEND ${PROJECT_SOURCE_DIR}/src/)
  list(REMOVE_ITEM sources ${arg_EXCEPT})
  add_library(keel_${name} STATIC ${sources})
  target_link_libraries(keel_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  keel_compile_options(keel_${name})
endfunction()

# Code that only calls LibTorch gains nothing from -O2 but compile time.
function(keel_torch_layer name)
  keel_layer(${name} ${ARGN})
  target_compile_options(keel_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(keel_${name} PROPERTIES UNITY_BUILD_BATCH_SIZE 28)
endfunction()

# keel_tasks: every folder of src/tasks as one unity file, and their cli.cpp files, which need no LibTorch, as another.
# The objects are linked directly, since the libraries below them call registered_tasks().
function(keel_task_folders)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/tasks/*/*.cpp)
  file(GLOB shared CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/tasks/*.cpp)
  foreach(source ${sources})
    string(REGEX REPLACE ".*/([^/]*)/[^/]*$" "\\1" group ${source})
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_source_files_properties(${shared} PROPERTIES UNITY_GROUP ${group})
  list(APPEND shared ${sources})
  list(FILTER sources INCLUDE REGEX "/cli[.]cpp$")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP cli)
  add_library(keel_tasks OBJECT ${shared})
  target_link_libraries(keel_tasks PUBLIC keel_cli keel_commands)
  keel_compile_options(keel_tasks)
  target_compile_options(keel_tasks PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(keel_tasks PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

# For what also goes into the shared library. Nothing there is meant to be interposed, so calls stay direct.
function(keel_position_independent)
  foreach(target ${ARGN})
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
  endforeach()
endfunction()
