# Built by `./dev bench` alone.
add_library(bench_floor SHARED EXCLUDE_FROM_ALL floor.cpp)
repro_compile_options(bench_floor)
target_link_libraries(bench_floor PRIVATE repro_record)

add_executable(bench_steps EXCLUDE_FROM_ALL steps.cpp)
repro_compile_options(bench_steps)
repro_use_torch(bench_steps)
target_link_libraries(bench_steps PRIVATE repro::recorder bench_floor)

add_executable(bench_logs EXCLUDE_FROM_ALL logs.cpp)
repro_compile_options(bench_logs)
target_link_libraries(bench_logs PRIVATE repro_record)

find_package(OpenMP REQUIRED COMPONENTS CXX)
add_executable(bench_digest EXCLUDE_FROM_ALL digest.cpp)
repro_compile_options(bench_digest)
target_compile_options(bench_digest PRIVATE -O3 -march=native)
target_link_libraries(bench_digest PRIVATE repro_digest OpenMP::OpenMP_CXX)

add_executable(bench_compare EXCLUDE_FROM_ALL compare.cpp)
target_link_libraries(bench_compare PRIVATE repro::compare)

add_executable(bench_peak EXCLUDE_FROM_ALL peak.cpp)

add_custom_target(repro_bench DEPENDS repro_tools bench_compare bench_peak bench_steps bench_logs bench_digest)
add_dependencies(repro_bench repro_cuda_on_cpu)
