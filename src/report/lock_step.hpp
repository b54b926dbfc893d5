// The report of `repro check --equivalent`.
#pragma once

#include "report/json.hpp"
#include "report/sections.hpp"

namespace repro::report {

/// What follows the verdict, for any examination.
std::string headline(const diagnose::Examination& examination);

Section lock_step_section(const diagnose::LockStep& lock_step);
Json as_json(const diagnose::LockStep& lock_step);

}  // namespace repro::report
