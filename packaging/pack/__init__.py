"""Makes every kind of package from one compilation for each target. packaging/build runs it."""
