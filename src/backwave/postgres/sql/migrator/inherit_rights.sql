-- What is new gets the owner and the grants of an old object of its kind, so that every role that
-- could work before the upgrade can work during it and after it.
FOR v_text IN
    WITH relations AS (
        SELECT oid, relname, relkind, relowner, relacl FROM pg_catalog.pg_class
        WHERE relnamespace = '"{schema}"'::regnamespace
    ), functions AS (
        SELECT oid, proname, proowner, proacl, prosecdef FROM pg_catalog.pg_proc
        WHERE pronamespace = '"{schema}"'::regnamespace
    ), added (kind, name, owner, acl, can_change_owner, lends_rights) AS (
        SELECT
            CASE r.relkind WHEN 'S' THEN 'SEQUENCE' WHEN 'c' THEN 'TYPE' ELSE 'TABLE' END,
            r.oid::regclass::text, model.relowner, model.relacl, r.relkind <> 'S', false
        FROM relations r JOIN relations model ON model.relname = CASE r.relkind
            WHEN 'r' THEN 'live' WHEN 'v' THEN 'job_rows' WHEN 'S' THEN 'job_ids' WHEN 'c' THEN 'stamp'
        END
        WHERE r.oid <> ALL (v_old)
        UNION ALL
        SELECT 'FUNCTION', f.oid::regprocedure::text, model.proowner, model.proacl, true, f.prosecdef
        FROM functions f JOIN functions model ON model.proname = 'observe'
        WHERE f.oid <> ALL (v_old)
    )
    SELECT concat_ws(' ', 'ALTER', kind, name, 'OWNER TO', owner::regrole) FROM added
    WHERE can_change_owner AND pg_get_userbyid(owner) <> current_user
    UNION ALL
    SELECT concat_ws(' ', 'REVOKE ALL ON FUNCTION', name, 'FROM PUBLIC') FROM added
    WHERE kind = 'FUNCTION' AND acl IS NOT NULL
    UNION ALL
    SELECT concat_ws(
        ' ', 'GRANT', privilege_type, 'ON', kind, name, 'TO',
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END
    )
    FROM added, aclexplode(acl)
    -- A function that runs with its owner's rights goes only to those who could enqueue without it.
    WHERE CASE WHEN lends_rights
        THEN grantee <> 0 AND has_table_privilege(grantee, 'backwave.jobs', 'INSERT') ELSE true
    END
LOOP
    EXECUTE v_text;
END LOOP;
