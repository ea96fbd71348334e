"""What a `DomainAdversary` can minimise.

An objective is a module made as `Objective(dim, domains)` that maps `Samples` to a `Verdict`.
"""
