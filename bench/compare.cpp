// Compares two logs through the C++ API.
#include "repro/compare.hpp"

int main(int /*count*/, char** logs) { return repro::exit_code(repro::diff(logs[1], logs[2]).verdict); }
