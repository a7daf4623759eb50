# `keel report` writes pages that need no other file, so the program carries the page's parts and Chart.js.
find_file(KEEL_CHART_JS chart.min.js PATH_SUFFIXES share/javascript/chart.js DOC "chart.min.js of Chart.js 3")
if(NOT KEEL_CHART_JS)
  message(FATAL_ERROR "Chart.js was not found: install libjs-chart.js, or set KEEL_CHART_JS to a chart.min.js of version 3")
endif()

# Gives `target` a report_parts.inc with the three texts.
function(keel_embed_report target)
  set(folder ${PROJECT_SOURCE_DIR}/src/tools/report)
  foreach(part ${folder}/page.html ${folder}/page.js ${KEEL_CHART_JS})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${part})
    file(READ ${part} text)
    string(APPEND texts "R\"keel_part(${text})keel_part\",\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/report_parts.inc CONTENT "@texts@" @ONLY)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
  set_source_files_properties(${folder}/page.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
