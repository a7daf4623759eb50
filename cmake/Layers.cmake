# One static library per folder of src/, each compiled as a few unity files: parsing LibTorch's headers
# costs far more than compiling what we write.

function(keel_compile_options target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${KEEL_WERROR}>:-Werror>)
  # GCC 12 reports overlapping copies inside std::string's operator+ that cannot happen (GCC bug 105329).
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>"
                                           $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
endfunction()

# keel_layer(NAME [PUBLIC libraries...] [PRIVATE libraries...])
function(keel_layer name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_library(keel_${name} STATIC ${sources})
  target_link_libraries(keel_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  keel_compile_options(keel_${name})
endfunction()
