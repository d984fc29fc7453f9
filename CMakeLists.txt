cmake_minimum_required(VERSION 3.20)
project(sonant LANGUAGES CXX)

# MSVC has no vector extensions, and GCC on Windows does not align the stack for AVX.
# pyproject.toml chooses Clang there.
if(WIN32 AND NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR
    "On Windows, sonant needs Clang: add \"C++ Clang tools for Windows\" to Visual Studio")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(CheckCXXCompilerFlag)
find_package(Python 3.11 REQUIRED COMPONENTS
  Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Only the multiply-adds that the source spells out may be fused: a compiler's own choices differ
# between tile shapes, and a row's bits would then depend on its batch.
function(set_options target)
  set(options -ffp-contract=off -fno-math-errno -Wall -Wextra ${ARGN})
  if(MSVC)  # This is clang-cl, which takes Clang's own options behind a prefix.
    list(TRANSFORM options PREPEND /clang:)
  endif()
  target_compile_options(${target} PRIVATE ${options})
endfunction()

nanobind_add_module(_native NOMINSIZE STABLE_ABI
  native/attend.cpp native/bindings.cpp native/dispatch.cpp native/linear.cpp native/overlap.cpp
  native/pool.cpp native/program.cpp native/rates.cpp native/reading.cpp native/rowwise.cpp
  native/sample.cpp native/winograd.cpp)
set_options(_native)
target_link_libraries(_native PRIVATE Threads::Threads)

# The one kernel source is built once for each instruction set, and chosen at run time.
function(add_kernels name)
  add_library(kernels_${name} OBJECT native/kernels/kernels.cpp)
  target_compile_definitions(kernels_${name} PRIVATE SONANT_ISA=${name} SONANT_ISA_${name})
  set_options(kernels_${name} ${ARGN})
  target_sources(_native PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
  target_compile_definitions(_native PRIVATE SONANT_HAS_${name})
endfunction()

add_kernels(portable)
if(CMAKE_OSX_ARCHITECTURES)
  set(PROCESSOR "${CMAKE_OSX_ARCHITECTURES}")
else()
  set(PROCESSOR "${CMAKE_SYSTEM_PROCESSOR}")
endif()
if(PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_kernels(avx2 -mavx2 -mfma)
  check_cxx_compiler_flag(-mavxvnni HAS_AVXVNNI)  # From GCC 11 and Clang 12
  if(HAS_AVXVNNI)
    add_kernels(avxvnni -mavx2 -mfma -mavxvnni)
  endif()
  add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mprfchw)
elseif(PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  add_kernels(neon -march=armv8.2-a+dotprod)
endif()

install(TARGETS _native LIBRARY DESTINATION sonant/backends/cpu)
