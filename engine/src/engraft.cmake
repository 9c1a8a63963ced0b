# Included at the end of llama.cpp's src/CMakeLists.txt.

set(ENGRAFT_SOURCES
    ${CMAKE_CURRENT_LIST_DIR}/attach.cpp
    ${CMAKE_CURRENT_LIST_DIR}/capture.cpp
    ${CMAKE_CURRENT_LIST_DIR}/fingerprint.cpp
    ${CMAKE_CURRENT_LIST_DIR}/hook.cpp
    ${CMAKE_CURRENT_LIST_DIR}/notes-open.cpp
    ${CMAKE_CURRENT_LIST_DIR}/notes-text.cpp
    ${CMAKE_CURRENT_LIST_DIR}/notes-words.cpp
    ${CMAKE_CURRENT_LIST_DIR}/open.cpp
    ${CMAKE_CURRENT_LIST_DIR}/overlay.cpp)
target_sources(llama PRIVATE ${ENGRAFT_SOURCES})
set_source_files_properties(${ENGRAFT_SOURCES} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(llama PUBLIC ${CMAKE_CURRENT_LIST_DIR})

# Everything above ggml is built at -O1 to save minutes. These files loop over the vocabulary or the weights.
set_source_files_properties(llama-sampler.cpp llama-quant.cpp ${CMAKE_CURRENT_LIST_DIR}/overlay.cpp
    PROPERTIES COMPILE_OPTIONS -O3)

# Only training loads the kernels, so they stay out of libllama.
add_library(engraft-kernels SHARED
    ${CMAKE_CURRENT_LIST_DIR}/kernel-attention.cpp
    ${CMAKE_CURRENT_LIST_DIR}/kernel-delta.cpp
    ${CMAKE_CURRENT_LIST_DIR}/kernel-dequantise.cpp
    ${CMAKE_CURRENT_LIST_DIR}/kernel-gate.cpp
    ${CMAKE_CURRENT_LIST_DIR}/kernel-rows.cpp
    ${CMAKE_CURRENT_LIST_DIR}/kernel-narrow.cpp
    ${CMAKE_CURRENT_LIST_DIR}/kernel-product.cpp
    ${CMAKE_CURRENT_LIST_DIR}/kernel-short-delta.cpp
    ${CMAKE_CURRENT_LIST_DIR}/kernel-vnni.cpp)
target_link_libraries(engraft-kernels PRIVATE ggml-base)
target_compile_features(engraft-kernels PRIVATE cxx_std_17)
target_compile_options(engraft-kernels PRIVATE -O3 -ffp-contract=fast -fno-trapping-math -fopenmp-simd -Wno-missing-declarations -Wno-uninitialized)
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native ENGRAFT_HAS_NATIVE)
if (GGML_NATIVE AND ENGRAFT_HAS_NATIVE)
    target_compile_options(engraft-kernels PRIVATE -march=native)
endif()
check_cxx_compiler_flag(-mprefer-vector-width=512 ENGRAFT_HAS_WIDE)
if (ENGRAFT_HAS_WIDE)
    target_compile_options(engraft-kernels PRIVATE -mprefer-vector-width=512)
endif()
