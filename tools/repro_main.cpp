#include "mains.hpp"

int main(int count, char** arguments) { return repro::tools::run_repro(count, arguments); }
