# The .deb. `make package` builds it with the preset "package".

find_program(LOWDOWN lowdown REQUIRED)

# The man pages are pages of the manual, so each fact has one home.
function(man_page name section page summary)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section}.gz)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/man-page.sh ${PROJECT_SOURCE_DIR}/docs/${page} ${name}
            ${section} ${summary} ${PROJECT_VERSION} ${output}
    DEPENDS man-page.sh ${PROJECT_SOURCE_DIR}/docs/${page}
    VERBATIM)
  add_custom_target(man_${name} ALL DEPENDS ${output})
  install(FILES ${output} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT docs)
endfunction()

man_page(vrampool 1 cli.md "use and inspect the pool of this machine's GPU memory")
man_page(vrampoold.toml 5 configuration.md "settings of the GPU memory pool")
man_page(vrampoold 8 administration.md "the daemon that owns this machine's GPU memory")

install(FILES needrestart.conf DESTINATION ${CMAKE_INSTALL_FULL_SYSCONFDIR}/needrestart/conf.d
        RENAME vrampool.conf COMPONENT service)

include(${PROJECT_SOURCE_DIR}/cmake/notices.cmake)
execute_process(COMMAND date --utc --rfc-email OUTPUT_VARIABLE date OUTPUT_STRIP_TRAILING_WHITESPACE)
set(maintainer "vrampool <vrampool@localhost>")
configure_file(debian/changelog.in changelog @ONLY)
execute_process(COMMAND gzip -9nf ${CMAKE_CURRENT_BINARY_DIR}/changelog COMMAND_ERROR_IS_FATAL ANY)
install(FILES debian/copyright ${notices} ${CMAKE_CURRENT_BINARY_DIR}/changelog.gz
              ${PROJECT_SOURCE_DIR}/CHANGELOG.md
        TYPE DOC COMPONENT docs)
install(FILES debian/lintian-overrides DESTINATION ${CMAKE_INSTALL_DATADIR}/lintian/overrides
        RENAME vrampool COMPONENT docs)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/deb)
set(CPACK_PACKAGE_CONTACT ${maintainer})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "one pool of GPU memory for all the trainers on a machine")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The daemon, its systemd units, the vrampool command, the client library and
its headers, a Grafana dashboard and Prometheus alert rules.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL runtime development service docs)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# procps has the kill(1) of ExecReload, and SQLite has iif() from 3.32 on.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libsqlite3-0 (>= 3.32), procps, systemd (>= 247)")
if(VRAMPOOL_PORTABLE)
  # dpkg-shlibdeps would go by this system's glibc.
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libc6 (>= 2.28), libgcc-s1, libncursesw6, libtinfo6")
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
