"""GeoTIFFs: where their pixels lie on the map, regions from GeoJSON, and mosaics too large to load."""
