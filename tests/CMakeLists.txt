find_package(GTest REQUIRED)
include(GoogleTest)

add_library(keel_test_main STATIC support/main.cpp)
target_link_libraries(keel_test_main PUBLIC GTest::gmock)
keel_compile_options(keel_test_main)

function(keel_test_sources target)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PRIVATE .)
  target_compile_definitions(${target} PRIVATE KEEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${target} PUBLIC keel_test_main)
  keel_compile_options(${target})
  target_compile_options(${target} PRIVATE -O0)
endfunction()

# A test whose name holds "Gpu" gets the label gpu.
function(keel_register_tests target)
  set(common DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES)
  gtest_discover_tests(${target} ${common} TEST_FILTER -*Gpu* PROPERTIES TIMEOUT 900)
  gtest_discover_tests(${target} ${common} TEST_FILTER *Gpu* PROPERTIES TIMEOUT 900 LABELS gpu)
endfunction()

# The layers without LibTorch get a program each, which builds and starts in moments.
foreach(layer core data chem)
  add_executable(keel_${layer}_tests)
  keel_test_sources(keel_${layer}_tests ${layer} ${layer}/*)
  target_link_libraries(keel_${layer}_tests PRIVATE keel_${layer} ZLIB::ZLIB ${ZSTD_LIBRARY})
  keel_register_tests(keel_${layer}_tests)
endforeach()

add_executable(keel_model_tests)
keel_test_sources(keel_model_tests platform errors ops nn guards optim distributed precision api runtime models run train
                  commands diagnostics properties bench report tasks)
set_target_properties(keel_model_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
target_link_libraries(keel_model_tests PRIVATE keel_tasks keel_api keel_kernels)
keel_register_tests(keel_model_tests)

# One set of kernel tests runs on a GPU, and on the CPU with the kernels' own source emulated.
add_library(keel_kernel_suite OBJECT ${PROJECT_SOURCE_DIR}/src/diagnostics/kernel_cases.cpp)
keel_test_sources(keel_kernel_suite kernels)
target_link_libraries(keel_kernel_suite PUBLIC keel_train)

add_executable(keel_kernel_tests)
target_link_libraries(keel_kernel_tests PRIVATE keel_kernel_suite keel_api keel_kernels)
keel_register_tests(keel_kernel_tests)

function(keel_emulated_program target hopper)
  add_executable(${target} kernels/emulator/kernels.cpp)
  target_include_directories(${target} PRIVATE kernels/emulator)
  target_compile_definitions(${target} PRIVATE KEEL_EMULATE_HOPPER=${hopper})
  target_link_libraries(${target} PRIVATE keel_kernel_suite keel_api keel_emulator)
  keel_compile_options(${target})
  target_compile_options(${target} PRIVATE -O1 -fno-strict-aliasing)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
endfunction()

add_library(keel_emulator STATIC kernels/emulator/threads.cpp kernels/emulator/hopper.cpp)
target_link_libraries(keel_emulator PRIVATE keel_torch)
keel_compile_options(keel_emulator)
# At -O2, GCC keeps values in registers across the switch to another coroutine.
set_source_files_properties(kernels/emulator/threads.cpp PROPERTIES COMPILE_OPTIONS -O1)
keel_emulated_program(keel_emulated_tests false)
keel_register_tests(keel_emulated_tests)

# Heads of 32, which most of the emulated tests use, have no path of their own on Hopper.
keel_emulated_program(keel_emulated_hopper_tests true)
gtest_discover_tests(keel_emulated_hopper_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
                     TEST_PREFIX Hopper TEST_FILTER *AnyWidth*:*HeadSize*:*FromACache*:*AreSplit*:*WideHeads*:*Rollout*:Fused*:Gradient*
                     PROPERTIES TIMEOUT 900)

# keel with a task of the tests' in place of its own. That it links shows that no other folder needs them.
add_executable(keel_toy toy/regression.cpp ${PROJECT_SOURCE_DIR}/src/cli/main.cpp)
target_link_libraries(keel_toy PRIVATE keel_cli keel_commands keel_kernels)
keel_compile_options(keel_toy)
target_compile_options(keel_toy PRIVATE -O0)

# These run the program as a user would.
add_executable(keel_cli_tests)
keel_test_sources(keel_cli_tests cli)
target_link_libraries(keel_cli_tests PRIVATE keel_core)
target_compile_definitions(keel_cli_tests PRIVATE KEEL_WITH_CUDA=$<BOOL:${KEEL_WITH_CUDA}>
                                                  KEEL_WITH_GLOO=$<BOOL:${KEEL_WITH_GLOO}>)
keel_register_tests(keel_cli_tests)

# Libraries that the loader puts in the place of real ones, so that keel takes this machine for another.
function(keel_stand_in name file)
  add_library(keel_stand_in_${name} MODULE stand_ins/${name}.cpp)
  keel_compile_options(keel_stand_in_${name})
  set_target_properties(keel_stand_in_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY stand-ins PREFIX "" SUFFIX ""
                        OUTPUT_NAME ${file})
  add_dependencies(keel_cli_tests keel_stand_in_${name})
endfunction()
keel_stand_in(old_driver libcuda.so.1)
keel_stand_in(shared_file_system shared-file-system.so)
if(KEEL_WITH_CUDA)
  keel_stand_in(a100 a100.so)
  target_include_directories(keel_stand_in_a100 SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

  add_executable(keel_nvrtc_probe stand_ins/nvrtc_probe.cpp ${PROJECT_SOURCE_DIR}/src/platform/nvrtc.cpp)
  target_link_libraries(keel_nvrtc_probe PRIVATE -Wl,--no-as-needed keel_torch_cuda)
  keel_compile_options(keel_nvrtc_probe)
  add_dependencies(keel_cli_tests keel_nvrtc_probe)
endif()
if(KEEL_WITH_NCCL)
  keel_stand_in(faulty_network faulty-network.so)
  target_include_directories(keel_stand_in_faulty_network SYSTEM PRIVATE ${KEEL_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
endif()

# These compare keel with PyTorch and transformers. tests/python/run exits with 77 if it lacks them.
add_executable(keel_logits python/logits.cpp)
target_link_libraries(keel_logits PRIVATE keel_tasks keel_kernels)
keel_compile_options(keel_logits)
target_compile_options(keel_logits PRIVATE -O0)
set(suites hugging_face_test.Small hugging_face_test.Published torch_ops_test.Cpu torch_ops_test.Gpu)
list(APPEND suites families_test.Cpu families_test.Gpu lora_test.Cpu muon_test.Cpu)
list(APPEND suites chat_test.Small chat_test.SmolLm finetuning_peer_test.Cpu)
list(APPEND suites templates_test.Published preferences_test.AgainstTrl gguf_test.InLlamaCpp)
list(APPEND suites chronos_test.Tiny chronos_test.Published t5_test.Tiny t5_test.Gpu t5_test.Published)
if(KEEL_WITH_GLOO)
  list(APPEND suites torchrun_test.Cpu torchrun_test.TwoAgents)
endif()
foreach(suite ${suites})
  add_test(Python.${suite} ${CMAKE_CURRENT_SOURCE_DIR}/python/run ${PROJECT_BINARY_DIR} ${KEEL_TORCH_DIR} ${suite})
  set_tests_properties(Python.${suite} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
endforeach()
set_tests_properties(Python.torch_ops_test.Gpu Python.families_test.Gpu Python.t5_test.Gpu PROPERTIES LABELS gpu)

# These compare the text layer with the `tokenizers` package and with pyarrow.
add_executable(keel_tokens python/tokens.cpp)
target_link_libraries(keel_tokens PRIVATE keel_data)
keel_compile_options(keel_tokens)
target_compile_options(keel_tokens PRIVATE -O0)
foreach(suite tokenizers_test.Rules tokenizers_test.Published parquet_test)
  add_test(Python.${suite} ${CMAKE_CURRENT_SOURCE_DIR}/python/run ${PROJECT_BINARY_DIR} ${KEEL_TORCH_DIR} ${suite})
  set_tests_properties(Python.${suite} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
                       ENVIRONMENT "KEEL_ARROW_DIR=${KEEL_ARROW_DIR}")
endforeach()

add_test(Manual.GuidesRun ${CMAKE_CURRENT_SOURCE_DIR}/manual/guides.py ${PROJECT_BINARY_DIR})
set_tests_properties(Manual.GuidesRun PROPERTIES TIMEOUT 900)

add_test(Install.ArchiveTrainsAndLinks ${CMAKE_CURRENT_SOURCE_DIR}/install/run ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})
set_tests_properties(Install.ArchiveTrainsAndLinks PROPERTIES TIMEOUT 900)

# The Python package is tested as the wheel installs it. Suites share a process, since importing torch is slow.
add_test(Install.WheelTrainsAndImports ${CMAKE_CURRENT_SOURCE_DIR}/install/wheel ${PROJECT_BINARY_DIR} ${KEEL_TORCH_DIR})
set_tests_properties(Install.WheelTrainsAndImports PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 FIXTURES_SETUP wheel)
foreach(device Cpu Gpu)
  set(suites package_guards_test package_operators_test package_layer_test package_transformers_test)
  list(TRANSFORM suites APPEND .${device})
  if(device STREQUAL Cpu)
    list(PREPEND suites package_guards_test.Ranks)  # It forks, so it comes before any thread is started.
  endif()
  add_test(Python.package.${device} ${CMAKE_CURRENT_SOURCE_DIR}/python/run ${PROJECT_BINARY_DIR} ${KEEL_TORCH_DIR} ${suites})
  set_tests_properties(Python.package.${device} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 FIXTURES_REQUIRED wheel)
endforeach()
set_tests_properties(Python.package.Gpu PROPERTIES LABELS gpu)
