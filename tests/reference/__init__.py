"""Fixed values, so that a plain clone holds the code to the papers' definitions.

`inputs` makes seeded inputs, `ours` runs the package on them, and `naive` restates each definition without the
package. The .safetensors files hold what `ours` gave, and `python -m tests.reference` writes them again.
Where the shared material is present, `ours` and `naive` must also give the values of the papers' own code.
"""
