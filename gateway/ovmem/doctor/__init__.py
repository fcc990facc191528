"""Finds out why memory does not work, by running the product's own code.

One cause gives one finding: a check that passes says so in ``Exam.passed``, and a check that
depends on one that did not pass is skipped.
"""
