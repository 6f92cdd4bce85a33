"""What a module costs: by XLA's rules, and in truth.

`analysis.py` puts the parts together. `xla_rules.py` prices one instruction as XLA does, and
`corrections.py` replaces what is untrue in that. `frames.py` counts how often each one runs.
"""
