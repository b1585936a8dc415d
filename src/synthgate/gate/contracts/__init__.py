"""The contracts C40-201 to 208 and C40E-1 to 6, and the user's own."""
