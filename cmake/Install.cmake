# libkeel.so, which holds src/api; `cmake --install`; find_package(keel); and the CPack archive.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp)
add_library(keel_api OBJECT ${api_sources})  # The tests also link it with the emulated kernels.
target_link_libraries(keel_api PUBLIC keel_guards)
keel_compile_options(keel_api)
keel_position_independent(keel_api)
target_compile_options(keel_api PRIVATE $<$<CONFIG:Release>:-O1>)

add_library(keel_library SHARED)
target_link_libraries(keel_library PUBLIC keel_torch PRIVATE keel_api keel_kernels)
target_compile_features(keel_library INTERFACE cxx_std_20)
keel_compile_options(keel_library)
set(exports ${PROJECT_SOURCE_DIR}/src/api/exports.map)
target_link_options(keel_library PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(keel_library PROPERTIES OUTPUT_NAME keel EXPORT_NAME keel LINK_DEPENDS ${exports}
                      SOVERSION ${PROJECT_VERSION_MAJOR})

# LibTorch is not copied. It is sought at PREFIX/libtorch, which may be a link, and then where the build found it.
# A wheel keeps the CUDA runtime in the folder beside its own, which serves on a machine without the toolkit.
set(wheel_cuda ../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib)
set(rpath $ORIGIN/../libtorch/lib $ORIGIN/../libtorch/${wheel_cuda} ${KEEL_TORCH_DIR}/lib)
if(KEEL_WITH_CUDA)
  list(APPEND rpath ${CUDAToolkit_LIBRARY_DIR} ${KEEL_TORCH_DIR}/${wheel_cuda})
endif()
# The build gets the same path. Otherwise CMake pads it with empty entries, and those mean the working folder.
set_target_properties(keel keel_library PROPERTIES INSTALL_RPATH "${rpath}" INSTALL_RPATH_USE_LINK_PATH ON
                      BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS keel)
install(TARGETS keel_library EXPORT keel LIBRARY DESTINATION lib INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/keel/api DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/keel)
install(DIRECTORY benchmarks configs examples DESTINATION ${CMAKE_INSTALL_DATADIR}/keel USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE)
install(PROGRAMS scripts/get-data DESTINATION ${CMAKE_INSTALL_DATADIR}/keel/scripts)
install(FILES benchmarks/README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/keel/benchmarks)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE NOTICE DESTINATION ${CMAKE_INSTALL_DATADIR}/keel)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/keel)
# The Python package compares this with the torch that it finds.
install(FILES ${KEEL_TORCH_DIR}/version.py DESTINATION ${CMAKE_INSTALL_DATADIR}/keel RENAME torch-version.txt OPTIONAL)

configure_package_config_file(cmake/keelConfig.cmake.in keelConfig.cmake INSTALL_DESTINATION lib/cmake/keel)
write_basic_package_version_file(keelConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT keel NAMESPACE keel:: FILE keelTargets.cmake DESTINATION lib/cmake/keel)
install(FILES ${PROJECT_BINARY_DIR}/keelConfig.cmake ${PROJECT_BINARY_DIR}/keelConfigVersion.cmake cmake/LibTorch.cmake
        DESTINATION lib/cmake/keel)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME keel-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
include(CPack)
