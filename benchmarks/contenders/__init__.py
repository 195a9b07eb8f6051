"""One module for each loader. Each runs in a process, and often an environment, of its own.

A module has `setups(recipe)`, which names the ways in which it can run the recipe. Each way is a
function that starts an endless generator of image batches.
"""
