-- The configured tables that cannot have an entry yet, each with its reason.
ALTER TABLE {schema}.manifest ADD COLUMN IF NOT EXISTS waiting jsonb NOT NULL DEFAULT '{}';
