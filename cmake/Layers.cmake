# One static library per folder of src/, each compiled as a few unity files: parsing LibTorch's headers
# costs far more than compiling what we write.

function(keel_compile_options target)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                       PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${KEEL_WERROR}>:-Werror>)
  # GCC 12 reports overlapping copies inside std::string's operator+ that cannot happen (GCC bug 105329).
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>"
                                           $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)
  target_compile_options(${target} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${KEEL_WERROR}>>:-Werror=all-warnings>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
endfunction()

# keel_layer(NAME [PUBLIC libraries...] [PRIVATE libraries...] [EXCEPT files...])
function(keel_layer name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE;EXCEPT" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  list(TRANSFORM arg_EXCEPT PREPEND ${PROJECT_SOURCE_DIR}/src/${name}/)
  list(REMOVE_ITEM sources ${arg_EXCEPT})
  add_library(keel_${name} STATIC ${sources})
  target_link_libraries(keel_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  keel_compile_options(keel_${name})
endfunction()

# Code that only calls LibTorch gains nothing from -O2 but compile time.
function(keel_torch_layer name)
  keel_layer(${name} ${ARGN})
  target_compile_options(keel_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# Gives `target` a file `include` with a {name, text} pair for each *.yaml in `folder`.
function(keel_embed_configs target folder include)
  file(GLOB configs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.yaml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${configs})
  foreach(config ${configs})
    get_filename_component(name ${config} NAME_WE)
    file(READ ${config} text)
    string(APPEND pairs "{\"${name}\", R\"yaml(${text})yaml\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/${include} CONTENT "@pairs@" @ONLY)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
  set_source_files_properties(src/tools/shipped_configs.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# For what also goes into the shared library. Nothing there is meant to be interposed, so calls stay direct.
function(keel_position_independent)
  foreach(target ${ARGN})
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
  endforeach()
endfunction()
