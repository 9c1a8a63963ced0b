# Read at the start of llama.cpp's project, for a wheel. It keeps those of ggml's processor variants that
# ENGRAFT_VARIANTS lists (all, if it is empty), and builds our kernels once for each, with that variant's flags.

function(engraft_add_variants)
    get_target_property(kernel_sources engraft-kernels SOURCES)
    get_target_property(kernel_options engraft-kernels COMPILE_OPTIONS)
    get_directory_property(variants DIRECTORY ggml/src BUILDSYSTEM_TARGETS)
    list(FILTER variants INCLUDE REGEX "^ggml-cpu-")
    list(FILTER variants EXCLUDE REGEX "-feats$")
    list(TRANSFORM variants REPLACE "^ggml-cpu-" "")
    file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/nothing.c CONTENT "typedef int nothing;\n")
    add_custom_target(engraft-variants)

    foreach (variant IN LISTS variants)
        if (ENGRAFT_VARIANTS AND NOT variant IN_LIST ENGRAFT_VARIANTS)
            # libggml depends on every variant, so one that is not wanted is built empty, and out of the way.
            set_target_properties(ggml-cpu-${variant} PROPERTIES
                SOURCES ${CMAKE_BINARY_DIR}/nothing.c
                LINK_LIBRARIES ""
                LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/unwanted)
            continue()
        endif()
        get_target_property(flags ggml-cpu-${variant} COMPILE_OPTIONS)
        list(FILTER flags INCLUDE REGEX "^-m")
        if (flags) # or else the plain kernels are this variant's
            add_library(engraft-kernels-${variant} SHARED ${kernel_sources})
            target_link_libraries(engraft-kernels-${variant} PRIVATE ggml-base)
            target_compile_features(engraft-kernels-${variant} PRIVATE cxx_std_17)
            target_compile_options(engraft-kernels-${variant} PRIVATE ${kernel_options} ${flags})
            add_dependencies(engraft-variants engraft-kernels-${variant})
        endif()
    endforeach()
endfunction()

cmake_language(DEFER CALL engraft_add_variants)

# A source build defines this everywhere. With it, a compiler cache shares the objects of the two builds.
add_compile_definitions(GGML_BACKEND_SHARED)
