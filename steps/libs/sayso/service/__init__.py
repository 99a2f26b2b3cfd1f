"""The HTTP service: `server` listens, `middleware` validates requests, `app` routes them, `operations` handles them."""
