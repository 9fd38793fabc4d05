"""The genetic algorithm, which plans each round from the sites' reports and sees no model.

`steps.py` lists what the server calls, in order. `strategies.py` chooses the operators.
"""
