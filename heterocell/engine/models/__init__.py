"""Models from SBML and Antimony, as systems of equations."""
