"""Cases that are run and checked, and the comparison of several ways to run them."""
