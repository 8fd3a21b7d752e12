# snug_link_arrow(TARGET) links a plug-in to Arrow C++, if SNUG_HAS_ARROW. That is the system's or conda's, or else the
# one that scripts/install-deps.sh took from the pyarrow wheel. SNUG_CARRIED_ARROW then lists its two libraries.

set(SNUG_ARROW_DIR ${PROJECT_SOURCE_DIR}/.deps/arrow CACHE PATH "Where scripts/install-deps.sh put Arrow C++")

set(SNUG_HAS_ARROW OFF)
if(SNUG_ARROW)
  # Arrow's CMake package would accept only the major version that is asked for.
  find_package(PkgConfig QUIET)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(SNUG_SYSTEM_ARROW QUIET IMPORTED_TARGET parquet>=25 arrow>=25)
  endif()
  if(NOT SNUG_SYSTEM_ARROW_FOUND)
    file(GLOB SNUG_CARRIED_ARROW ${SNUG_ARROW_DIR}/lib/libarrow.so.* ${SNUG_ARROW_DIR}/lib/libparquet.so.*)
  endif()
  if(SNUG_SYSTEM_ARROW_FOUND OR SNUG_CARRIED_ARROW)
    set(SNUG_HAS_ARROW ON)
  else()
    message(STATUS "snug: building without Parquet and Arrow files. They need Arrow C++ 25 or later, "
      "which scripts/install-deps.sh installs")
  endif()
endif()

# The build folder has the installed layout, so snug finds the plug-in in the same way in both.
function(snug_link_arrow target)
  set(folder ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}/snug)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} BUILD_WITH_INSTALL_RPATH ON)
  if(SNUG_SYSTEM_ARROW_FOUND)
    target_link_libraries(${target} PRIVATE PkgConfig::SNUG_SYSTEM_ARROW)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    return()
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${SNUG_ARROW_DIR}/include)
  target_link_libraries(${target} PRIVATE ${SNUG_CARRIED_ARROW})
  # The wheel has this std::string, whichever the compiler has by default.
  target_compile_definitions(${target} PRIVATE _GLIBCXX_USE_CXX11_ABI=1)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
  file(MAKE_DIRECTORY ${folder})
  foreach(library ${SNUG_CARRIED_ARROW})
    get_filename_component(name ${library} NAME)
    file(CREATE_LINK ${library} ${folder}/${name} SYMBOLIC)
  endforeach()
endfunction()
