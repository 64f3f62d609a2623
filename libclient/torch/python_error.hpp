// An exception that PyTorch raises in Python with a type of the thrower's choice.
#pragma once

#include <exception>
#include <string>

// As Python's headers have it. This is built where those may be missing.
struct _object;  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)
using PyObject = _object;

namespace torch {

// Must match <torch/csrc/Exceptions.h>, which needs those headers too.
struct PyTorchError : std::exception {
  virtual PyObject* python_type() = 0;
  const char* what() const noexcept override { return msg.c_str(); }
  std::string msg;
};

}  // namespace torch
